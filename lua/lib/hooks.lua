-- Minted secrets: webhook tokens and approval links.
--
-- hooks       hash: secret -> {run, generation, approval (the wait's name, for a link)}
-- hooks:<id>  sorted set of a run's secrets, by the last generation that used each

function hooks.mint(r, secret, approval)
  call('HSET', P .. 'hooks', secret, encode({ run = r.id, generation = r.generation, approval = approval }))
  call('ZADD', P .. 'hooks:' .. r.id, r.generation, secret)
end

function hooks.find(secret)
  local text = call('HGET', P .. 'hooks', secret)
  return text and decode(text)
end

-- The reserved token behind a webhook's public one; nil if this is not a webhook's token at all.
function hooks.token(secret)
  if secret:sub(1, #HOOK) ~= HOOK then return end
  local hook = hooks.find(secret)
  local r = hook and not hook.approval and runs.get(hook.run)
  if not r or r.ended then
    refuse('WaitNotFoundError', 'that webhook does not exist, or its run has ended.')
  end
  return signals.reserved(r.id, 'h|' .. secret)
end

-- Keeps a webhook that was handed on to a later generation.
function hooks.use(r, secret)
  if secret:sub(1, #HOOK) == HOOK then call('ZADD', P .. 'hooks:' .. r.id, 'XX', r.generation, secret) end
end

-- Removes the secrets last used in or before a generation. Returns false if some remain.
function hooks.retire(r, generation)
  local key = P .. 'hooks:' .. r.id
  local secrets = call('ZRANGE', key, 0, generation, 'BYSCORE', 'LIMIT', 0, 200)
  for _, secret in ipairs(secrets) do
    call('HDEL', P .. 'hooks', secret)
    call('ZREM', key, secret)
    signals.drop(signals.reserved(r.id, 'h|' .. secret))
  end
  work.left = work.left - #secrets / 2
  return #secrets < 200
end
