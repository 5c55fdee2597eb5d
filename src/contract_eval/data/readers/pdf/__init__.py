"""PDF text extraction with PDFium.

`text` is the entry point. It reads a page's `characters` and `page_objects`, and `images` decides
what needs OCR. It then collects the `overlays` that `annotations` and vector graphics put on the
text. `layout` applies them, removes `duplicates` and formats `tables`.

Lengths are in points, and y increases upward. The geometric thresholds are heuristics.
"""
