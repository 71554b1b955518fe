"""The tf.data pipelines, made of TensorFlow's ops alone. Start at `input_pipeline.py`."""
