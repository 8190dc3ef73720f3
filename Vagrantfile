# A Debian 13 guest that runs the tests, for a machine that is not Linux or should stay untouched:
#
#   vagrant up                                 # set up, then "make test"
#   vagrant rsync && vagrant provision         # again, after a change
Vagrant.configure("2") do |config|
  config.vm.box = "bento/debian-13"
  config.vm.synced_folder ".", "/vagrant", type: "rsync", rsync__exclude: %w[.cache/ bin/ dist/]

  %w[virtualbox libvirt].each do |name|
    config.vm.provider name do |guest|
      guest.cpus = 2
      guest.memory = 6144
    end
  end

  # Debian's Go fetches the newer toolchain that go.mod names.
  config.vm.provision "go", type: "shell", inline: <<~SHELL
    set -e
    apt-get -qq update
    apt-get -qq install ca-certificates git golang-go make
  SHELL

  config.vm.provision "test", type: "shell", privileged: false, inline: "GOTOOLCHAIN=auto make -C /vagrant test"
end
