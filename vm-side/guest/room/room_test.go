package room

import "testing"

func TestTheRoomFitsTheStoreAndTheLimit(t *testing.T) {
	const gib = 1 << 30
	for name, c := range map[string]struct{ free, capacity, limit, room, reserve int64 }{
		"a snapshot's store is smaller than its file system": {15 * gib, 11 * gib, 0, 9 * gib, gib},
		"the file system is fuller than that":                {5 * gib, 11 * gib, 0, 4.5 * gib, 0.5 * gib},
		"a private volume":                                   {30 * gib, 0, 0, 29 * gib, gib},
		"a limit":                                            {15 * gib, 11 * gib, 2 * gib, 2 * gib, gib},
		"a limit that the store cannot hold":                 {15 * gib, 11 * gib, 12 * gib, 9 * gib, gib},
	} {
		if room, reserve := divide(c.free, c.capacity, c.limit); room != c.room || reserve != c.reserve {
			t.Errorf("%s: room %d and reserve %d, want %d and %d", name, room, reserve, c.room, c.reserve)
		}
	}
}
