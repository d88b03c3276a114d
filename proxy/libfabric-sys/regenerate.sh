#!/bin/sh
# Rewrites src/bindings.rs. Needs bindgen-cli and the headers of libfabric 1.17, the oldest
# release that symheap supports: later ones keep its ABI.
set -eu
cd "$(dirname "$0")"
bindgen wrapper.h --output src/bindings.rs \
    --no-doc-comments --no-layout-tests --with-derive-default --no-derive-debug --use-core \
    --no-prepend-enum-name --ignore-functions --rust-target 1.88 --rust-edition 2024 \
    --allowlist-type 'fi_(info|context2|cq_data_entry|cq_err_entry)|fid_(fabric|domain|ep|cq|av|mr)' \
    --allowlist-type 'fi_ops_(cm|rma)' \
    --opaque-type 'fi_ops_(tagged|atomic|collective|eq|cntr|poll|av_set)|fid_nic' \
    --allowlist-var 'FI_(MSG|RMA|HMEM|READ|WRITE|RECV|SEND|TRANSMIT|REMOTE_(READ|WRITE|CQ_DATA))' \
    --allowlist-var 'FI_((LOCAL|REMOTE)_COMM|PROV_ATTR_ONLY)' \
    --allowlist-var 'FI_(ORDER_(SAW|WAW|RMA_WAW)|COMPLETION|DELIVERY_COMPLETE|ASYNC_IOV)' \
    --allowlist-var 'FI_(CONTEXT2?|MR_(LOCAL|VIRT_ADDR|ALLOCATED|PROV_KEY|ENDPOINT|HMEM))' \
    --allowlist-var 'FI_(EAGAIN|EAVAIL|ENODATA|ENABLE|GETWAIT|SOCKADDR_IN6?|PROTO_XNET)'
