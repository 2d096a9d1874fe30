//! Who is writing: service accounts, their pods and their tokens.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        authorization::v1::SubjectAccessReview,
        core::v1::{Pod, ServiceAccount},
        rbac::v1::{ClusterRole, ClusterRoleBinding},
    },
};
use kube::{Api, Client, Resource, api::PostParams};
use serde_json::{Value, json};

use crate::{Cluster, cluster::put, http, parse, plane::Plane, until};

/// A user of the API server. Its client does not retry a 429.
#[derive(Clone)]
pub struct Account {
    pub username: String,
    pub token: String,
    pub kubeconfig: PathBuf,
    pub client: Client,
}

impl Account {
    pub(crate) fn new(plane: &Plane, username: &str, token: &str) -> Self {
        let ca = BASE64_STANDARD.encode(plane.authority.pem());
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "testbed",
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "testbed"}}],
            "clusters": [{
                "name": "testbed",
                "cluster": {"server": plane.url, "certificate-authority-data": ca},
            }],
            "users": [{"name": "testbed", "user": {"token": token}}],
        });
        let file = format!("kubeconfig-{:x}", fastrand::u64(..));
        let mut config = http::config(&plane.url, &plane.authority);
        config.auth_info.token = Some(token.to_owned().into());
        Self {
            username: username.to_owned(),
            token: token.to_owned(),
            kubeconfig: plane.scratch.write(&file, kubeconfig.to_string()),
            client: Client::try_from(config).expect("build a client"),
        }
    }

    /// The flag that has a command act as this account.
    pub fn flag(&self) -> String {
        format!("--kubeconfig={}", self.kubeconfig.display())
    }

    /// This account's view of one kind in one namespace.
    pub fn api<K>(&self, namespace: &str) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// The namespace and name of a service account.
    fn parts(&self) -> (&str, &str) {
        let rest = self.username.strip_prefix("system:serviceaccount:");
        rest.and_then(|rest| rest.split_once(':')).expect("a service account")
    }
}

impl Cluster {
    /// A service account that may do anything. Its namespace is created too.
    pub async fn account(&self, namespace: &str, name: &str) -> Account {
        let account = self.plain_account(namespace, name).await;
        let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
        self.grant(&account, everything).await;
        account
    }

    /// One such account for each name.
    pub async fn accounts<const N: usize>(
        &self,
        namespace: &str,
        names: [&str; N],
    ) -> [Account; N] {
        let accounts = join_all(names.map(|name| self.account(namespace, name))).await;
        std::array::from_fn(|at| accounts[at].clone())
    }

    /// `account`, with a kubeconfig that names another port on loopback.
    pub fn through(&self, account: &Account, port: u16) -> Account {
        let text = std::fs::read_to_string(&account.kubeconfig).unwrap();
        let text = text.replace(self.url(), &format!("https://127.0.0.1:{port}"));
        let kubeconfig = self.scratch().write(&format!("kubeconfig-{:x}", fastrand::u64(..)), text);
        Account { kubeconfig, ..account.clone() }
    }

    /// A service account, new or not, with no more rights than it had.
    pub async fn plain_account(&self, namespace: &str, name: &str) -> Account {
        self.namespace(namespace).await;
        let accounts = self.admin().api::<ServiceAccount>(namespace);
        put(&accounts, json!({"metadata": {"name": name}})).await;
        self.token(namespace, name, Value::Null).await
    }

    /// `account` as one of its pods. The token names the pod, which never runs.
    pub async fn pod(&self, account: &Account, pod: &str) -> Account {
        let (namespace, name) = account.parts();
        let spec = json!({
            "serviceAccountName": name,
            "containers": [{"name": "main", "image": "none"}],
        });
        let object = json!({"metadata": {"name": pod}, "spec": spec});
        put(&self.admin().api::<Pod>(namespace), object).await;
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": pod});
        self.token(namespace, name, bound).await
    }

    /// Gives `account` a ClusterRole with these `rules`, and waits until they hold.
    pub async fn grant(&self, account: &Account, rules: Value) {
        let (namespace, name) = account.parts();
        let role = format!("testbed:{namespace}:{name}");
        let object = json!({"metadata": {"name": role}, "rules": rules});
        put(&Api::<ClusterRole>::all(self.client()), object).await;
        let binding = json!({
            "metadata": {"name": role},
            "roleRef": {
                "apiGroup": "rbac.authorization.k8s.io",
                "kind": "ClusterRole",
                "name": role,
            },
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": name}],
        });
        put(&Api::<ClusterRoleBinding>::all(self.client()), binding).await;

        let question = parse(json!({"spec": {
            "user": account.username,
            "resourceAttributes": {
                "group": rules[0]["apiGroups"][0],
                "resource": rules[0]["resources"][0],
                "verb": rules[0]["verbs"][0],
            },
        }}));
        let reviews = Api::<SubjectAccessReview>::all(self.client());
        until("the new rights to hold", async || {
            let answer = reviews.create(&PostParams::default(), &question).await;
            answer.is_ok_and(|answer| answer.status.is_some_and(|status| status.allowed))
        })
        .await;
    }

    async fn token(&self, namespace: &str, name: &str, bound: Value) -> Account {
        let request = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenRequest",
            "spec": {"expirationSeconds": 86_400, "boundObjectRef": bound},
        });
        let answer: Value = self
            .admin()
            .api::<ServiceAccount>(namespace)
            .create_subresource("token", name, &PostParams::default(), &request)
            .await
            .expect("request a token");
        let token = answer["status"]["token"].as_str().expect("a token");
        let username = format!("system:serviceaccount:{namespace}:{name}");
        let account = Account::new(&self.plane, &username, token);
        // Tokens are checked against a cache, which may not have the account or the pod yet.
        until("the token to be accepted", async || {
            account.client.list_core_api_versions().await.is_ok()
        })
        .await;
        account
    }
}
