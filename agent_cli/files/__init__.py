"""Files as people save them: text in any encoding, documents, trees, YAML and JSON5."""
