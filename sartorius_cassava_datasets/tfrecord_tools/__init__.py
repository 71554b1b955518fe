"""Other people's TFRecords: inspect, read and import them."""
