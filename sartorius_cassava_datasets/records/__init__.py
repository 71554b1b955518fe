"""Other people's TFRecords: inspecting, reading, importing, and writing their layouts."""
