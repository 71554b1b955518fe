"""Files, zips, buckets, tables, images, run lengths and TFRecord framing."""
