"""The installation and the pages of OHIF with the SRRL extension."""
