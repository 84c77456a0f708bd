-- Waits that end without an outcome: one that code gave up, or all that a generation left open.
local MOST_BYTES = 2 ^ 20

function waits.give_back(e)
  if e.kind == 'event' then events.give_back(e) else signals.send(e.token, e.output, e.origin) end
end

-- Gives up an entry, unless it holds a result that is nobody else's.
function waits.abandon(r, e, generation)
  call('SREM', waits.key(r, generation), e.name)
  if not e.open and not e.origin then return end
  waits.detach(r, e, generation)
  if e.held then limits.release(r, e, generation) end
  local value = e.origin and { kind = e.kind, about = e.about, token = e.token, output = e.output, origin = e.origin }
  e.status, e.ended, e.n, e.output, e.origin, e.due = 'CANCELLED', clock.now, nil, nil, nil, nil
  call('HSET', journal.key(r, generation), e.name, encode(e))
  if e.kind == 'approval' then waits.remember(r, e, generation) end
  if value then waits.give_back(value) end
end

-- Abandons all that a generation left open when it ended.
function waits.close(r, generation)
  local key, most = waits.key(r, generation), math.max(math.floor(work.left), 16)
  local names, entries = call('SRANDMEMBER', key, digits[most]), {}
  local missed, more, bytes = r.ended and r.missed, #names == most, 0
  if #names == 0 and not r.closing and not missed then return end
  for _, name in ipairs(names) do
    if bytes > MOST_BYTES then more = true break end
    local e = journal.get(r, name, generation)
    if e then entries[#entries + 1] = e else call('SREM', key, name) end
    bytes, work.left = bytes + #(e and (e.output or e.match or e.error) or ''), work.left - 1
  end
  table.sort(entries, function(a, b) return (a.n or 0) < (b.n or 0) end)
  for _, e in ipairs(entries) do waits.abandon(r, e, generation) end
  if missed and not events.release_missed(r) then more = true end
  local closing, which = r.closing or {}, digits[tonumber(generation)]
  if not more and not closing[which] then return end
  -- A journal is kept until its generation has been closed.
  closing[which] = more or nil
  r.closing = next(closing) and closing or nil
  runs.touch(r)
  if more then
    timers.job('o|' .. generation .. '|' .. r.id)
  elseif tonumber(generation) < r.generation - 1 then
    call('UNLINK', journal.key(r, generation))
  end
end

function fire.o(argument)
  local generation, id = argument:match('^(%d+)|(.*)$')
  local r = runs.get(id)
  if r and (r.ended or r.generation > tonumber(generation)) then waits.close(r, generation) end
end
