"""One reader module per format. Each turns `SourceFiles` into a `DatasetSource`, and is listed in `loading.READERS`."""
