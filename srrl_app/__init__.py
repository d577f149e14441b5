"""SRRL: a malignancy score and a risk tier for a lung nodule, from one click on a CT."""

__version__ = "0.1.0"
