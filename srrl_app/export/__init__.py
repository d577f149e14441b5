"""Results as outlines, markups, pictures, text and DICOM."""
