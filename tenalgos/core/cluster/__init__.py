"""Data in a Dask collection. Dask itself is imported only once a caller passes one."""
