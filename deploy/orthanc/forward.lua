-- Send each MR series to qa-node once nothing has been added to it for StableAge seconds.
-- The node's own reports are not MR, so they are not sent back.
function OnStableSeries(seriesId, tags, metadata)
  if tags["Modality"] == "MR" then
    RestApiPost("/modalities/qa-node/store", DumpJson({ Resources = { seriesId }, Synchronous = false }, true))
  end
end
