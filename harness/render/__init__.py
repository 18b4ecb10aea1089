"""Rows and transcripts as text. Figures come from SQL; nothing here computes one."""
