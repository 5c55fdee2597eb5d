"""RTF text extraction. `text` is the entry point.

striprtf decodes the text. The source is first rewritten so that content which it would drop or
garble (hidden text, notes, text boxes, symbols, form fields, images) is explicit text or absent.
"""
