// Package bans tests bans by hand: in the kernel, through the commands, and with fail2ban.
package bans
