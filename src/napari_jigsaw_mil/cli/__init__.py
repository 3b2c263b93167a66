"""The ``jigsaw-mil`` command."""
