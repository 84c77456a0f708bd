-- Runs a batch. Each operation succeeds or fails alone, and a resent batch gets its first reply again.
--
-- Reply  [milliseconds until the sender should look at the timers, or false; [result, ...]]
--        where a result is [value] or [error class, message]
local sender, number = ARGV[1], tonumber(ARGV[2])
local record = P .. 'sender:' .. sender

local meta = call('HMGET', KEYS[1], 'format', 'offset', 'stamp')
if meta[1] and tonumber(meta[1]) > FORMAT then
  return redis.error_reply('RDFORMAT ' .. meta[1] .. ' ' .. FORMAT)
end

local last = sender ~= '' and call('GET', record)
if last then
  local bar = last:find('|', 1, true)
  local previous = tonumber(last:sub(1, bar - 1))
  if previous > number then
    return redis.error_reply('RDSTALE a later batch of this sender has run')
  elseif previous == number then
    -- WAIT counts only its own connection's writes, so a resend must write too.
    call('PEXPIRE', record, config.remember)
    return last:sub(bar + 1)
  end
end

clock.start(meta[2], meta[3])

local results = {}
for i, op in ipairs(decode(ARGV[4])) do
  if work.left < 4 then work.left = 4 end
  local ok, value, json = pcall(ops[op[1]], unpack(op, 2))
  if ok and value == true then
    results[i] = '[true]'
  elseif ok then
    results[i] = '[' .. (json or value == nil and 'null' or encode(value)) .. ']'
  elseif type(value) == 'table' and value.class then
    results[i] = encode({ value.class, value.message })
  else
    results[i] = encode({ 'RDurableError', op[1] .. ' failed in Redis: ' .. tostring(value) })
  end
end

flush(limits)
flush(ready)
flush(runs)
flush(workers)
flush(clock)

local reply = '[' .. (flush(timers) or 'false') .. ',[' .. table.concat(results, ',') .. ']]'
if sender ~= '' then
  if not meta[1] then call('HSETNX', KEYS[1], 'format', '1') end
  call('SET', record, ARGV[2] .. '|' .. reply, 'PX', config.remember)
end
return reply
