-- Runs a batch. Each operation succeeds or fails alone, and a resent batch gets its first reply again.
--
-- Reply  [milliseconds until the sender should look at the timers, or false; [result, ...]]
--        where a result is [value], [error class, message], or [] for "send it again". Once the allowance
--        is used up the results stop short, and the sender sends the other operations again too.
--        A third item lists the messages that the sender is to carry to other partitions (lib/outbox.lua).
local LARGE = 4096 -- bytes
-- These lose nothing by running twice, so a large result of theirs is not kept for a resend.
local REPEATABLE = { collect = true, info = true, result = true, value = true, reply = true, request = true, await_answer = true }
local sender, number = ARGV[1], tonumber(ARGV[2])
local record = keys.sender .. sender

local meta = call('HMGET', keys.meta, 'format', 'offset', 'stamp', 'collecting', 'archive', 'partitions', 'unsent', 'encrypted')
if meta[1] and tonumber(meta[1]) > FORMAT then return redis.error_reply('RDFORMAT ' .. meta[1] .. ' ' .. FORMAT) end

-- The first write fixes the number of partitions. Only the first partition can vouch for it to an empty one.
local partitions, unsent = meta[6], meta[7]
if partitions or config.partitions then
  if meta[1] and tonumber(partitions or 1) ~= (config.partitions or 1) then
    return redis.error_reply('RDPARTITIONS ' .. (partitions or 1))
  elseif not meta[1] and config.partition > 0 and not config.vouched then
    return redis.error_reply('RDVOUCH this partition is empty')
  end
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
if config.partitions and not meta[1] and sender ~= '' then
  call('HSET', keys.meta, 'format', FORMAT, 'partitions', config.partitions)
  meta[1] = '2'
end
if unsent and config.admits and outbox.is_clogged(unsent) then return redis.error_reply('RDCLOGGED ' .. config.partition) end
stamped.upgraded = meta[1] == '2'
if meta[4] then blobs.watch_writes(meta[4], sender ~= '') end
if config.upgrade and not stamped.upgraded then format.upgrade() end
stamped.archive = meta[5]
if config.archive and not stamped.archive then
  archive.switch_on()
  -- A worker joins them all, and nobody would carry the messages of an empty batch.
  if config.partitions and not config.worker and ARGV[4] ~= '[]' then archive.tell_other_partitions() end
end
local lacks_keys = meta[8] and not config.encrypts

-- Each result is kept without its brackets, as Lua takes milliseconds over every copy of a large text.
local results, unkept = {}, {}
for i, op in ipairs(decode(ARGV[4])) do
  if work.left <= 0 or work.bytes_left <= 0 then break end
  if work.left < 4 then work.left = 4 end
  work.position = i
  local ok, value, json = xpcall(function()
    if lacks_keys then encryption.refuse_clear(op) end
    return ops[op[1]](unpack(op, 2))
  end, locate)
  if ok and value == true then
    results[i] = 'true'
  elseif value == AGAIN then
    results[i] = ''
    break
  elseif ok then
    results[i] = json or value == nil and 'null' or encode(value)
    spend_bytes(#results[i])
    if #results[i] > LARGE and REPEATABLE[op[1]] then unkept[#unkept + 1] = i end
  elseif type(value) == 'table' then
    results[i] = encode(value.class) .. ',' .. encode(value.message)
  else
    results[i] = '"RDurableError",' .. encode(op[1] .. ' failed in Redis: ' .. value)
  end
end

work.position = 0
flush(limits)
flush(ready)
flush(backlog)
flush(runs)
flush(workers)
flush(clock)

local delay = flush(timers) or 'false'
local has_mail = flush(outbox)

local function write_reply(with_messages)
  local mail = has_mail and ',' .. outbox.report(with_messages) or ''
  if #results == 0 then return '[' .. delay .. ',[]' .. mail .. ']' end
  return '[' .. delay .. ',[[' .. (#results == 1 and results[1] or table.concat(results, '],[')) .. ']]' .. mail .. ']'
end

local reply = write_reply(true)
if sender ~= '' then
  if not meta[1] then call('HSETNX', keys.meta, 'format', '1') end
  for _, i in ipairs(unkept) do
    results[i] = ''
  end
  local kept = #unkept == 0 and not has_mail and reply or write_reply(false)
  call('SET', record, ARGV[2] .. '|' .. kept, 'PX', config.remember)
end
return reply
