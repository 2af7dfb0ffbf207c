"""Answers in CSV files and Label Studio exports."""
