-- The two operations of a carrier, which takes messages from one partition's outbox to another partition.
--
-- received  hash: source -> the number of the last message that was applied

-- At the target. Applies those that are new, in order and as far as the allowance goes, and returns the number
-- of the last. A handler that returns AGAIN has done a part, and is given the same message again.
function ops.deliver(source, messages)
  local before = call('HGET', keys.received, digits[source]) or ''
  local applied = before
  for _, message in ipairs(messages) do
    if message[1] > applied then
      if applied ~= before and work.left <= 0 then break end
      work.left = math.max(work.left, 4)
      local ok, outcome = xpcall(function()
        return receive[message[2]](source, unpack(message, 3))
      end, locate)
      if outcome == AGAIN then break end
      -- One broken message must not hold up those behind it.
      if not ok then redis.log(redis.LOG_WARNING, 'rdurable: a message failed: ' .. errors.text(outcome)) end
      applied = message[1]
      work.left = work.left - 0.5
    end
  end
  if applied ~= before then call('HSET', keys.received, digits[source], applied) end
  return applied
end

-- At the source. Forgets what the target has applied and, if `more` is wanted, returns the next messages.
function ops.collect(target, applied, more)
  outbox.forget(target, applied)
  return nil, more and outbox.head(target) or '[]'
end
