--! include base
-- A bucket keeps many locks in two keys, neither of which is ever empty:
--   state, a hash: 'format'; 'stamp', the last token or ticket; 'n'..name, a lock; 'e'..id, an entry
--   order, sorted by member: each lock's holders by deadline, and its waiters by ticket
-- A mutex names its one holder in its own record instead, so that a free lock never touches the order.
local state, order = KEYS[1], KEYS[2]
local HOLDER, WAITER, ABANDONED = 'h', 'w', 'x'
local LOCK = '>I4I4I4B' -- limit, holders, waiters, shared; then a mutex's holder
local ENTRY = '>c1I8I8I8BBB' -- kind, deadline, since, token or ticket, shared, revoked, gated; then the process
