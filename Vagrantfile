# A Debian 12 guest that runs the tests, for a machine that is not Linux or should stay untouched:
#
#   vagrant up                                 # set up, then "make test"
#   vagrant rsync && vagrant provision         # again, after a change
Vagrant.configure("2") do |config|
  config.vm.box = "debian/bookworm64"
  config.vm.synced_folder ".", "/vagrant", type: "rsync", rsync__exclude: %w[.cache/ bin/ dist/]

  %w[virtualbox libvirt].each do |name|
    config.vm.provider name do |guest|
      guest.cpus = 2
      guest.memory = 6144
    end
  end

  # Debian 12's own Go is too old to fetch the toolchain that go.mod names. Its backport can.
  config.vm.provision "go", type: "shell", inline: <<~SHELL
    set -e
    apt-get -qq update
    apt-get -qq install ca-certificates git make
    apt-get -qq install -t bookworm-backports golang-go
  SHELL

  config.vm.provision "test", type: "shell", privileged: false, inline: "GOTOOLCHAIN=auto make -C /vagrant test"
end
