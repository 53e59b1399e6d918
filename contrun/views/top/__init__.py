"""`contrun top`: what it reads, how it draws that, and the Textual app."""
