-- A namespace stays at format 1, which every release can use, until it holds something that needs format 2.

-- Call it just before a write that a release of format 1 would misread. Such a release then refuses the namespace.
function format.upgrade()
  call('HSET', keys.meta, 'format', FORMAT)
  stamped.upgraded = true
end
