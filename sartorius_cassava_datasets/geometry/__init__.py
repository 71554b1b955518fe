"""How an image and its masks are resized, cropped and turned."""
