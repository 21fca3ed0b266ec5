"""Git hosts, their repositories, and the server's mirrors of them."""
