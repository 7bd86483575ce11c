"""From files to token ids: reading, word splitting, byte-pair encoding, and corpora."""
