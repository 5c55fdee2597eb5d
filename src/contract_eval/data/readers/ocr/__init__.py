"""Optical character recognition (OCR) of scanned pages and large images, with the `ocr` extra.

`images` and `recognition` are the entry points. `engine` runs RapidOCR, and is imported only on a
cache miss, with `shapes`. `reading_order` turns its output into text, and `usage` tells the loader
that it ran.
"""
