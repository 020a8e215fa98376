package runproto

import "slices"

// Feature is something that a release added to the protocol. The first release lists none.
type Feature string

// Features is what one side can do.
type Features []Feature

// Supported are the features of this release, as a caller and as a guest.
var Supported = Features{}

// Has reports whether the list holds feature.
func (f Features) Has(feature Feature) bool { return slices.Contains(f, feature) }
