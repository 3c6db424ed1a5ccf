"""Descriptions and keywords in photo metadata: XMP, IPTC and EXIF."""
