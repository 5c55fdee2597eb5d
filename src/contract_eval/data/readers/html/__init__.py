"""HTML text extraction. `text` is the entry point.

Inscriptis lays out the text. The tree is first rewritten so that content which it would drop or
garble (CSS effects, images, form controls, list numbers, table cells) is explicit text.
"""
