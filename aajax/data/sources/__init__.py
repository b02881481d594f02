"""One data source a file. Each has `accepts` and `load`, and is listed in `aajax.data.load`."""
