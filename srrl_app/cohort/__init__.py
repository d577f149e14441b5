"""Screens with outcomes: the input of training and evaluation."""
