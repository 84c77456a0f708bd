-- Each wait and trigger that an event reaches stores its own copy, and the job that makes them goes on
-- when Redis is full. So a publish whose copies would not fit is refused before it begins.
--
-- promised  hash: event -> the bytes that its queued publishes are expected to take
local TRIFLE = 2 ^ 20 -- bytes of copies that are not worth a check
local ROUNDING = 1.25 -- the most that the allocator adds

function events.reserve(event, bytes)
  if call('HINCRBY', keys.promised, event, bytes) <= 0 then call('HDEL', keys.promised, event) end
end

local function promised()
  local rows, total = call('HGETALL', keys.promised), 0
  for i = 1, #rows, 2 do
    -- A worker of format 1 finishes a job without taking back its promise.
    if call('EXISTS', keys.pending .. rows[i]) == 0 then
      call('HDEL', keys.promised, rows[i])
    else
      total = total + rows[i + 1]
    end
  end
  return total
end

-- The bytes left under maxmemory; nil if there is no limit, or this login may not ask.
local function free_memory()
  local allowed, info = pcall(call, 'INFO', 'memory')
  local function figure(name)
    return allowed and tonumber(info:match('\n' .. name .. ':(%d+)')) or 0
  end
  if figure('maxmemory') == 0 then return end
  return figure('maxmemory') - figure('used_memory') + figure('mem_not_counted_for_evict') - promised()
end

-- Refuses unless the copies fit. Returns the bytes to reserve while a job makes them, if that matters.
function events.need_room(event, payload, copies)
  local free = copies > 1 and copies * #payload > TRIFLE and free_memory()
  if not free then return end
  local needed = math.ceil(copies * #encode(payload) * ROUNDING)
  if needed > free then
    refuse(
      'StoreFullError',
      string.format(
        'event "%s" would be stored for each of %d waits and triggers, which takes '
          .. '%.1f MB, and Redis has %.1f MB left. Nothing was published. Put the data elsewhere and publish its address, '
          .. 'or raise maxmemory.',
        event,
        copies,
        needed / 1e6,
        math.max(free, 0) / 1e6
      )
    )
  end
  return needed
end
