-- A page of the limits that steps hold or wait for: [next cursor, [[key, rule, holders, waiters], ...]].
function ops.limits(cursor)
  local found = {}
  cursor = scan.set(keys.limits, cursor, function(key)
    local state = call('HMGET', keys.limit .. key, 'rule', 'used', 'stacked', 'tickets')
    local holders = tonumber(state[2] or 0)
    local waiters = call('ZCARD', limits.line(key)) - (state[4] or 0) + (state[3] or 0)
    if state[1] and holders + waiters > 0 then found[#found + 1] = { key, decode(state[1]), holders, waiters } end
    work.left = work.left - 0.2
  end)
  return { cursor, found }
end
