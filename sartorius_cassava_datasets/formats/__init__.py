"""File formats: run-length masks, images, tables and TFRecord framing."""
