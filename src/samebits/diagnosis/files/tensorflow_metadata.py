"""Reads the files that TensorFlow writes beside its weights, without their time stamps and random ids."""

from samebits.diagnosis.files.buffers import open_text
from samebits.diagnosis.files.contents import Entries, Source
from samebits.diagnosis.files.protobuf import decode_message

CHECKPOINT_STATE_SIGNATURE = b'model_checkpoint_path: "'
_FINGERPRINT_UUID = 7


def read_checkpoint_state(source: Source) -> Entries:
    for line in open_text(source.data):
        key, _, value = line.strip().partition(": ")
        if "timestamp" not in key:
            yield key, [value]


def read_fingerprint(source: Source) -> Entries:
    for number, values in decode_message(source.data.tobytes()).items():
        if number != _FINGERPRINT_UUID:
            yield f"field {number}", repr(values)
