"""The ops that stay PyTorch's own, because no machine can compute them differently."""

import re

_MAKING = """
    empty empty_like empty_permuted empty_strided new_empty new_empty_strided zeros zeros_like new_zeros
    ones ones_like new_ones full full_like new_full scalar_tensor eye fill zero tril_indices triu_indices
    from_file _efficientzerotensor _new_zeros_with_same_feature_meta resize resize_as _resize_output set
    lift lift_fresh _make_dep_token _pin_memory
"""
_VIEWING = """
    view _unsafe_view _reshape_alias alias as_strided detach diagonal expand narrow permute select slice
    slice_inverse split split_with_sizes unsafe_split unsafe_split_with_sizes squeeze unsqueeze t transpose
    unbind unfold view_as_complex view_as_real _conj _neg_view _fw_primal _make_dual _lazy_clone _reshape
"""
_MOVING = """
    copy _to_copy clone cat stack _stack _chunk_cat flip roll rot90 repeat repeat_interleave constant_pad_nd
    block_diag diag_embed tril triu embedding gather take index _unsafe_index _unsafe_masked_index
    index_select index_copy index_fill masked_fill masked_scatter masked_select where im2col pixel_shuffle
    pixel_unshuffle channel_shuffle native_channel_shuffle complex conj_physical _conj_physical
    _pack_padded_sequence as_strided_scatter diagonal_scatter select_scatter slice_scatter diagonal_backward
    select_backward slice_backward masked_scatter_backward _local_scalar_dense max_unpool2d max_unpool3d
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
"""
_LISTING = """
    sparse_coo_tensor _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors _coalesced _nnz
    sparse_compressed_tensor indices values _indices _values crow_indices col_indices ccol_indices row_indices
    _to_sparse _to_sparse_csr _to_sparse_csc _convert_indices_from_coo_to_csr _convert_indices_from_csr_to_coo
    copy_sparse_to_sparse resize_as_sparse sparse_resize sparse_resize_and_clear
"""
_COMPARING = """
    eq ne lt le gt ge equal isnan isinf isneginf isposinf isin signbit all any _is_all_true _is_any_true
    logical_and logical_or logical_xor logical_not nonzero nonzero_static count_nonzero argmax argmin
    bucketize searchsorted cummax cummin _cummax_helper _cummin_helper _unique _unique2 unique_consecutive
    unique_dim unique_dim_consecutive max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d
    adaptive_max_pool3d fractional_max_pool2d fractional_max_pool3d heaviside nan_to_num hash_tensor
    bitwise_and bitwise_or bitwise_xor bitwise_not bitwise_left_shift bitwise_right_shift
"""
_ASKING = """
    is_set_to is_same_size is_pinned is_coalesced _has_same_storage_numel dense_dim sparse_dim record_stream
    _assert_async _assert_scalar _assert_tensor_metadata _linalg_check_errors _print _fused_sdp_choice
    sym_constrain_range sym_constrain_range_for_size _nested_tensor_from_mask_left_aligned
"""
_ROUNDING_ONCE = """
    neg floor ceil round trunc frac sign copysign nextafter frexp
    _amp_foreach_non_finite_check_and_unscale _amp_update_scale
"""
_CALLING_OTHER_OPS = """
    rand rand_like randn randn_like randint randint_like normal_functional index_put _unsafe_index_put
    _unsafe_masked_index_put_accumulate hann_window hamming_window bartlett_window blackman_window
    fft_fftfreq fft_rfftfreq allclose dist deg2rad rad2deg _trilinear _euclidean_dist affine_grid_generator
    mvlgamma soft_margin_loss soft_margin_loss_backward rrelu_with_noise_backward
    _native_batch_norm_legit_no_training _embedding_bag_backward linalg_pinv
"""
_KINDS = _MAKING, _VIEWING, _MOVING, _LISTING, _COMPARING, _ASKING, _ROUNDING_ONCE, _CALLING_OTHER_OPS
_NAMES = {name for kind in _KINDS for name in kind.split()}
_FAMILIES = re.compile(
    r"(profiler|prims|samebits|fsdp|_dtensor)::\w+"
    r"|_?c10d\w*::_?(broadcast|all_?gather|gather|scatter|all_?to_?all|send|recv|(monitored_)?barrier|wait)\w*"
    r"|_c10d_functional\w*::\w+"  # They call the others.
)


def has_plain_form(name: str) -> bool:
    """These call other ops, tensor by tensor, except where a GPU has a fused kernel."""
    return name.startswith("_foreach_") or name == "_grouped_mm"


def is_exact_on_a_cpu(name: str) -> bool:
    return has_plain_form(name) or name == "histc"


def is_exact(name: str) -> bool:
    """`name` has no overload, and no namespace if that is aten."""
    plain = name.removesuffix("_")
    return plain in _NAMES or plain.removesuffix("_copy") in _NAMES or bool(_FAMILIES.fullmatch(name))
