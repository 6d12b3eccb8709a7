"""Video files, image sequences and MOTChallenge's text files."""
