package control

// FollowClock commits the setting in force again if the date was set forward, so that its fixed windows
// are aligned, and reports whether it did. A date that was set back is not followed: a source that has
// sent anything in a window would be refused for all of the one before it.
func (l Plumbing) FollowClock() (followed bool, err error) {
	if live, err := l.live(); err != nil || !l.maps.WindowsLag(live) {
		return false, err
	}
	err = l.locked(func() error {
		live, err := l.live()
		if err != nil || l.awaitsConfirm(live) {
			return err
		}
		setting := live.Setting
		setting.Origin = live.OriginInForce()
		err = l.recommit(live, setting)
		followed = err == nil
		return err
	})
	return followed, err
}
