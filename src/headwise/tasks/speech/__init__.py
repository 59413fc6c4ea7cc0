"""Speech to text, by a published Whisper."""
