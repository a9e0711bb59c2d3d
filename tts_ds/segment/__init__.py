"""Cutting long recordings into clips, with the text that lies beside them or a recogniser's."""
