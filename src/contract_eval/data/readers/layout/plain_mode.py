"""A mode in which the readers omit images and the columns of PDF tables.

A run whose manifest lacks `SourceFiles.has_layout` stores the hashes of such texts.
"""

from contextvars import ContextVar

PLAIN_MODE = ContextVar("plain_mode", default=False)
