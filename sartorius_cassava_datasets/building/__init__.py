"""From a download to prepared shards. Nothing here names a competition."""
