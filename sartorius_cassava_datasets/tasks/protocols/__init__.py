"""What a task can do. It derives from the protocols that it needs, and commands ask for those.

They are abstract classes, so that most members have a default, and a forgotten method is an error
as soon as the dataset is declared. Only methods that take tensors may import TensorFlow.
"""
