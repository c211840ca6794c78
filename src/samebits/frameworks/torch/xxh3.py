"""XXH3-64 on a GPU, so that its digests are the host's and any two recordings can be compared.

For a long input, XXH3 adds up eight words for each block of 1,024 bytes, and scrambles them between blocks.
The sums of all blocks are independent, and are made at once, while the tensor exists. Only the scrambling is
serial. It reads a sixteenth as much, and runs later, for many tensors side by side.

A tensor's scratch memory is its evidence, and then eight words for each block. The evidence is all of a short
tensor. Of a long one it is the last 64 bytes, and the sample.
"""

import triton
import triton.language as tl

SECRET = bytes.fromhex(
    "b8fe6c3923a44bbe7c01812cf721ad1cded46de9839097db7240a4a4b7b3671fcb79e64eccc0e578825ad07dccff7221"
    "b8084674f743248ee03590e6813a264c3c2852bb91c300cb88d0658b1b532ea371644897a20df94e3819ef46a9deacd8"
    "a8fa763fe39c343ff9dcbbc7c70b4f1d8a51e04bcdb45931c89f7ec9d9787364eac5ac8334d3ebc3c581a0fffa1363eb"
    "170ddd51b7f0da49d316552629d4689e2b16be587d47a1fc8ff8b8d17ad031ce45cb3a8f95160428afd7fbcabb4b407e"
)
_PRIME32, _PRIME64, _AVALANCHE = 0x9E3779B1, 0x9E3779B185EBCA87, 0x165667919E3779F9
_STARTS = (
    *(0xC2B2AE3D, _PRIME64, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9),
    *(0x85EBCA77C2B2AE63, 0x85EBCA77, 0x27D4EB2F165667C5, _PRIME32),
)
# The secret is read at odd places too, which the kernels get as copies that are aligned.
CONSTANTS = b"".join(
    [SECRET, SECRET[121:185], SECRET[11:75], *(w.to_bytes(8, "little") for w in (*_STARTS, _AVALANCHE))]
)
_SCRAMBLING, _LAST_STRIPE, _MERGING, _START, _FINISH = map(tl.constexpr, (16, 24, 32, 40, 48))

SHORT_BYTES = 240
"""Up to here XXH3 has other algorithms, which are left to the host."""
BLOCK_BYTES = 1024
BLOCKS_IN_CHUNK = 8
EVIDENCE_WORDS = 32
SAMPLE_AT = 64
_SHORT, _CHUNK, _EVIDENCE, _SAMPLE_AT = map(
    tl.constexpr, (SHORT_BYTES, BLOCKS_IN_CHUNK, EVIDENCE_WORDS, SAMPLE_AT)
)


@triton.jit
def _at(address: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return address.to(tl.int64).to(tl.pointer_type(dtype))


@triton.jit
def _mixed(data: tl.tensor, swapped: tl.tensor, key: tl.tensor) -> tl.tensor:
    """What one stripe adds. `swapped` is its data with neighbouring words exchanged."""
    keyed = data ^ key
    return keyed.to(tl.uint32).to(tl.uint64) * (keyed >> 32) + swapped


@triton.jit(do_not_specialize=["tensors"])
def sum_blocks(scratch: tl.tensor, table: tl.tensor, tensors: tl.tensor, constants: tl.tensor) -> None:
    """A row of the table is a tensor's first chunk, its place in the scratch memory, its address, its size,
    the size of an item, and the step between those of the sample."""
    chunk = tl.program_id(0)
    low, high = tl.zeros_like(chunk), tensors + tl.zeros_like(chunk)
    while high - low > 1:
        middle = (low + high) // 2
        is_later = tl.load(table + 6 * middle) <= chunk
        low, high = tl.where(is_later, middle, low), tl.where(is_later, high, middle)
    row = table + 6 * low
    first_block = (chunk - tl.load(row)) * _CHUNK
    own, address, size = scratch + tl.load(row + 1), tl.load(row + 2), tl.load(row + 3)

    block = first_block + tl.arange(0, _CHUNK)[:, None]
    stripe, lane = tl.arange(0, 16)[None, :, None], tl.arange(0, 8)[None, None, :]
    number = block[:, :, None] * 16 + stripe
    is_there = number < (size - 1) // 64  # The last stripe is taken from the end, and overlaps.
    words = _at(address, tl.uint64) + number * 8
    data, swapped = tl.load(words + lane, is_there, 0), tl.load(words + (lane ^ 1), is_there, 0)
    mixed = _mixed(data, swapped, tl.load(constants + stripe + lane).to(tl.uint64, bitcast=True))
    sums = tl.sum(tl.where(is_there, mixed, 0), 1).to(tl.int64, bitcast=True)
    tl.store(own + _EVIDENCE + block * 8 + tl.arange(0, 8)[None, :], sums, block * 1024 < size)

    if first_block == 0:
        item, step, byte = tl.load(row + 4), tl.load(row + 5), tl.arange(0, 8 * _EVIDENCE)
        sampled = (byte - _SAMPLE_AT) // item * step + (byte - _SAMPLE_AT) % item
        source = tl.where(size <= _SHORT, byte, tl.where(byte < _SAMPLE_AT, size - 64 + byte, sampled))
        found = tl.load(_at(address, tl.uint8) + source, source < size, 0)
        tl.store(own.to(tl.pointer_type(tl.uint8)) + byte, found)


@triton.jit
def scramble(table: tl.tensor, results: tl.tensor, constants: tl.tensor) -> None:
    """A row of the table is the address of a tensor's scratch memory, and its size. One of the results is its
    evidence, and its digest if it is long."""
    tensor, lane = tl.program_id(0), tl.arange(0, 8)
    own, size = _at(tl.load(table + 2 * tensor), tl.uint64), tl.load(table + 2 * tensor + 1)
    keys, result = constants.to(tl.pointer_type(tl.uint64)), results + tensor * (_EVIDENCE + 1)
    tl.store(
        result + tl.arange(0, _EVIDENCE), tl.load(own + tl.arange(0, _EVIDENCE)).to(tl.int64, bitcast=True)
    )

    state, key, prime = (
        tl.load(keys + _START + lane),
        tl.load(keys + _SCRAMBLING + lane),
        tl.load(keys + _START + 7),
    )
    whole_blocks = (size - 1) // 1024
    for block in tl.range(0, whole_blocks, loop_unroll_factor=16):
        state += tl.load(own + _EVIDENCE + block * 8 + lane)
        state = (state ^ (state >> 47) ^ key) * prime
    state += tl.load(own + _EVIDENCE + whole_blocks * 8 + lane)
    state += _mixed(tl.load(own + lane), tl.load(own + (lane ^ 1)), tl.load(keys + _LAST_STRIPE + lane))

    even, odd = tl.split(tl.reshape(state ^ tl.load(keys + _MERGING + lane), (4, 2)))
    digest = size.to(tl.uint64) * tl.load(keys + _START + 1) + tl.sum((even * odd) ^ tl.umulhi(even, odd))
    digest = (digest ^ (digest >> 37)) * tl.load(keys + _FINISH)
    tl.store(result + _EVIDENCE, (digest ^ (digest >> 32)).to(tl.int64, bitcast=True))
