"""What one request may ask for, and what the server will hold. docs/serving.md states each."""

MB = 2**20

BODY_BYTES = 1 * MB
# A body has this many seconds to arrive, and one more for each BODY_BYTES_A_SECOND that has arrived.
BODY_SECONDS, BODY_BYTES_A_SECOND = 20, 10_000
TEXTS = 1_000  # in one request
ALTERNATIVES = 10
PAGE_CHARACTERS = 5_000
PAGE_GLOSSARY_CHARACTERS = 100_000  # it comes with every request

UPLOAD_BYTES = 10 * MB
UPLOADS_AT_ONCE = 4  # a parsed document is many times the size of its file
AUDIO_BYTES, AUDIO_HOURS = 100 * MB, 4  # an upload waits on the disk, and is decoded a little at a time
DOWNLOAD_BYTES = 256 * MB  # of all the translated files that wait to be fetched
DOWNLOADS = 1_000
DOWNLOAD_SECONDS, SECONDS_AFTER_DOWNLOAD = 30 * 60, 60

GLOSSARIES = 1_000
GLOSSARY_BYTES = 8 * MB  # of all their entries
# These count the words, spaces and marks of source terms, since each takes an entry in the glossary's index.
TERM_PARTS = 40
GLOSSARY_PARTS = 400_000

CHOICES = 64  # prompts times `n`
NEW_TOKENS = 8_192
STOP_STRINGS, STOP_CHARACTERS = 16, 200
