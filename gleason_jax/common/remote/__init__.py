"""Reading files by URL. `file` is the way in; nothing here loads a network library before a URL is read."""
