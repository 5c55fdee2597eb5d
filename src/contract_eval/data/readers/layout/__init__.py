"""Layout analysis of positioned text, for the pages of a PDF file and for the output of OCR."""
