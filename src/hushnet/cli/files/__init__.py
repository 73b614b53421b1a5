"""The files of data that the commands read and write."""
