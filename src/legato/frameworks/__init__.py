"""The adapters. One is loaded when its framework has been imported, never the other way round."""
